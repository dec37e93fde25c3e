"""Records become priced calls, as they would on their way through the service."""

from cachemeter.config import Settings
from cachemeter.economics.prices import Prices
from cachemeter.economics.rates import PricedCall
from cachemeter.usage.records import read_records

PRICES = Prices(Settings())
FAR_FUTURE = 4e9


def priced(records):
    batch = read_records(records, "route", FAR_FUTURE)
    assert not batch.rejected and not batch.warnings
    return [
        PricedCall(
            PRICES.rates(PRICES.tariff(call, call.model)),
            session=None if call.session is None else hash(call.session),
            **{name: getattr(call, name) for name in PricedCall.__struct_fields__ if name not in ("rates", "session")},
        )
        for call in batch.calls
    ]
