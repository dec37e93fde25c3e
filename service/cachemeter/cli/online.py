"""A running service as the source of a command's answers."""

import time
from typing import TypeVar

import msgspec

from cachemeter import UserError
from cachemeter.alerts.regression import REGRESSION
from cachemeter.cli.output import no_calls
from cachemeter.cli.remote import Remote
from cachemeter.cli.source import RouteReport
from cachemeter.diagnosis import Diagnosis
from cachemeter.files.remarks import Remarks
from cachemeter.reports.alerts import AlertReport
from cachemeter.reports.labels import LabelFilter
from cachemeter.reports.routes import RouteTable
from cachemeter.reports.savings import Savings
from cachemeter.reports.window import Window

TIME_LIMIT = 10  # seconds to wait for the service to examine routes with new calls
PAUSE = 0.5

T = TypeVar("T")


class ServiceSource:
    arguments = ""
    refused = 0

    def __init__(self, service: Remote, window: Window, only_route: str | None = None) -> None:
        self._service = service
        self._window = window
        self._only_route = only_route

    def routes(self, by: str | None, labels: LabelFilter) -> RouteReport:
        window = Window(self._window.bounds(time.time()).start, self._window.end)
        table = self._ask("/v1/routes", RouteTable, window, route=self._only_route, by=by, label=_listed(labels))
        if self._only_route and not table.routes:
            raise no_calls(self._only_route, self._route_names())
        remarks = Remarks()
        remarks.compare_routes(row.route for row in table.routes if row.route)
        regressions = {} if window.end else self._open_regressions(table)
        return RouteReport(table, by or "route", window, list(remarks.lines()), regressions=regressions)

    def diagnosis(self, route: str) -> Diagnosis:
        found = self._ask("/v1/diagnosis", Diagnosis, self._window, route=route)
        if not found.window_requests:
            raise no_calls(route, self._route_names())
        return found

    def savings(self, labels: LabelFilter) -> Savings:
        give_up = time.monotonic() + TIME_LIMIT
        while True:
            found = self._ask("/v1/savings", Savings, self._window, route=self._only_route, label=_listed(labels))
            # Only the list without a window is kept fresh in the background, so only that gains by waiting.
            if not found.pending or not self._window.is_open or time.monotonic() > give_up:
                return found
            time.sleep(PAUSE)

    def _open_regressions(self, table: RouteTable) -> dict[str, str]:
        shown = {route for row in table.routes for route in row.routes or [str(row.route)]}
        return {
            alert.route: alert.start
            for alert in self._ask("/v1/alerts", dict[str, list[AlertReport]], Window())["alerts"]
            if alert.alertname == REGRESSION.name and alert.state != "resolved" and alert.route in shown
        }

    def _route_names(self) -> set[str]:
        return {row.route for row in self._ask("/v1/routes", RouteTable, self._window).routes if row.route}

    def _ask(self, path: str, answer: type[T], window: Window, **query: object) -> T:
        reply = self._service.ask("GET", path, None, **{"from": window.start, "to": window.end}, **query)
        try:
            return msgspec.convert(reply, answer)
        except msgspec.ValidationError:
            raise UserError(f"{self._service.address} runs another version of cachemeter than this command") from None


def _listed(labels: LabelFilter) -> list[str]:
    return [f"{name}={value}" for name, value in labels.items()]
