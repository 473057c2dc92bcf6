"""Runs the requests of a batch file, in OpenAI's format, through the same dialects as the server."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from livepath.errors import LivepathError, RequestError
from livepath.outputs.choice import Choice
from livepath.outputs.processor import OutputProcessor
from livepath.runtime.engine import Engine
from livepath.server.dialects.pooling import POOLING
from livepath.server.dialects.writer import Writer, new_id
from livepath.server.errors import error_body, explained, openai_error, status_of
from livepath.server.service import DIALECTS, Service
from livepath.server.wire import Json, check_size, parse_object, to_json

_ROUTES = (*DIALECTS, *POOLING)


@dataclass
class Record:
    """What becomes of one line."""

    line: int
    id: str
    custom_id: object = None
    url: str | None = None
    writer: Writer | None = None
    unfinished: int = 0
    text: str | None = None  # the line to write, once there is one
    failure: str | None = None

    def succeed(self, body: Json) -> None:
        self._finish(200, body, None)

    def fail(self, error: LivepathError) -> None:
        self.failure = f"Line {self.line}: {error}"
        detail = openai_error(error)["error"]
        summary = {"code": detail["code"] or detail["type"], "message": self.failure, "line": self.line}
        self._finish(status_of(error), error_body(self.url or "", error), summary)

    def _finish(self, status: int, body: Json, error: Json | None) -> None:
        # A line that is no request has no response.
        response = self.url and {"status_code": status, "request_id": new_id("req_"), "body": body}
        self.text = to_json(
            {"id": self.id, "custom_id": self.custom_id, "response": response, "error": error}
        )
        self.writer = None


class Batch:
    def __init__(
        self, engine: Engine, service: Service, lines: Iterable[tuple[int, bytes, str]], ahead: int
    ) -> None:
        """Each line comes with its number and its record's id. The engine holds about `ahead` sequences."""
        self._engine = engine
        self._outputs = OutputProcessor(engine.metrics, engine.abort)
        self._service = service
        self._lines = iter(lines)
        self._ahead = ahead
        self._record_of: dict[Choice, Record] = {}

    def run(self) -> Iterator[Record]:
        """Each record as soon as it is finished."""
        while True:
            while len(self._record_of) < self._ahead and (line := next(self._lines, None)):
                if (record := self._start(*line)).text:
                    yield record
            if not self._record_of:
                return
            for delta in self._outputs.process(self._engine.step()):
                if delta.finish_reason and (finished := self._note_end(delta.choice)):
                    yield finished

    def _start(self, number: int, line: bytes, record_id: str) -> Record:
        record = Record(number, record_id)
        try:
            record.writer = self._prepare(record, line)
        except Exception as error:
            record.fail(explained(error))
            return record
        record.unfinished = len(record.writer.choices)
        self._record_of |= dict.fromkeys(record.writer.choices, record)
        self._engine.add(self._outputs.add(record.writer.choices))
        return record

    def _prepare(self, record: Record, line: bytes) -> Writer:
        settings = self._service.settings
        check_size(len(line), settings.max_request_bytes, "line")
        entry = parse_object(line, settings.max_json_depth + 1, "line")
        if not isinstance(entry.get("custom_id"), str | int):
            raise RequestError('A line needs a custom_id, as in {"custom_id": "a", "url": ..., "body": ...}.')
        record.custom_id, url, body = entry["custom_id"], _route_of(entry.get("url")), entry.get("body")
        if str(entry.get("method") or "POST").upper() != "POST":
            raise RequestError("method must be POST.")
        if not isinstance(url, str) or url not in _ROUTES:
            raise RequestError(f"url must be one of {', '.join(_ROUTES)}; got {url!r:.100}.")
        if not isinstance(body, dict):
            raise RequestError("body must be a JSON object.")
        record.url = url
        if url in POOLING:
            pooling = self._service.read(POOLING[url], body)
            if not pooling.input_count():
                raise RequestError("There are no texts in this request.")
            return self._service.prepare_pooling(pooling)
        return self._service.prepare(self._service.read(DIALECTS[url], body))

    def _note_end(self, choice: Choice) -> Record | None:
        """The choice's record, if that finished it."""
        record = self._record_of.pop(choice, None)
        if record is None or record.writer is None:
            return None
        record.unfinished -= 1
        siblings = record.writer.choices
        try:
            if choice.error:
                raise choice.error
            if not record.unfinished:
                record.succeed(record.writer.response_json())
        except Exception as error:
            self._outputs.abort(siblings)
            for sibling in siblings:
                self._record_of.pop(sibling, None)
            record.fail(explained(error))
        return record if record.text else None


def _route_of(url: object) -> object:
    """The server takes a query and a final slash too, and files for Azure leave out `/v1`."""
    if not isinstance(url, str):
        return url
    route = "/v1/" + url.partition("?")[0].strip("/").removeprefix("v1/")
    return route if route in _ROUTES else url
