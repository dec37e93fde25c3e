"""Work that one replica does for all. There is no leader: each turn goes to whichever asks first."""

from sqlalchemy import func, select

from cachemeter.store.database import Database
from cachemeter.store.schema import turns


def claim_turn(database: Database, name: str, now: float, every: float) -> float:
    """Returns 0 to the replica that gets the turn, and to the others how long it is until the next one."""
    with database.write() as transaction:
        claim = transaction.dialect.upsert(turns).values(name=name, claimed_at=now)
        due = func.abs(now - turns.c.claimed_at) >= every * 0.95
        claim = claim.on_conflict_do_update(index_elements=[turns.c.name], set_={"claimed_at": now}, where=due)
        if transaction.scalar(claim.returning(turns.c.name)):
            return 0
        claimed_at: float = transaction.execute(select(turns.c.claimed_at).where(turns.c.name == name)).scalar_one()
        return min(claimed_at + every - now, every)
