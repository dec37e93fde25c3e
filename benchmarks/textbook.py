"""The yardstick: what a team would write in an afternoon on the same stack."""

import os
from datetime import UTC, datetime

from fastapi import FastAPI
from prometheus_client import Counter
from pydantic import BaseModel
from sqlalchemy import UniqueConstraint, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Call(Base):
    __tablename__ = "calls"
    __table_args__ = (UniqueConstraint("route", "id"),)

    number: Mapped[int] = mapped_column(primary_key=True)
    route: Mapped[str]
    id: Mapped[str]
    model: Mapped[str]
    at: Mapped[datetime] = mapped_column(index=True)
    input_tokens: Mapped[int]
    cache_creation_input_tokens: Mapped[int]
    cache_read_input_tokens: Mapped[int]
    output_tokens: Mapped[int]


class Usage(BaseModel):
    input_tokens: int
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0


class Record(BaseModel):
    route: str
    id: str
    model: str
    usage: Usage


engine = create_engine(os.environ["DATABASE_URL"])
Base.metadata.create_all(engine)
tokens = Counter("cache_read_tokens", "Tokens read from the cache.", ["route"])
app = FastAPI()


@app.post("/v1/usage")
def post_usage(body: Record | list[Record]):
    records, now = body if isinstance(body, list) else [body], datetime.now(UTC)
    with Session(engine) as session, session.begin():
        session.add_all(Call(route=r.route, id=r.id, model=r.model, at=now, **r.usage.model_dump()) for r in records)
    for record in records:
        tokens.labels(record.route).inc(record.usage.cache_read_input_tokens)
    return {"accepted": len(records)}
