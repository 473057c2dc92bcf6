"""A multipart form, which is how audio is uploaded."""

from typing import TYPE_CHECKING

from livepath.errors import RequestError
from livepath.server.wire import Json

if TYPE_CHECKING:
    from python_multipart.multipart import Field, File

_MAX_PARTS = 100
_BYTES_AT_ONCE = 1 << 16


def parse_form(data: bytes, content_type: str) -> tuple[Json, dict[str, bytes]]:
    """Its fields and its files. `name[]` makes a list, and an empty field is one that was not given."""
    from python_multipart import create_form_parser

    if not content_type.lower().startswith("multipart/form-data"):
        raise RequestError("The body must be multipart/form-data, with the audio as its file.", "file")
    parts: list[Field | File] = []
    fields: Json = {}
    files = {}
    try:
        headers = {"Content-Type": content_type.encode("latin-1")}
        parser = create_form_parser(headers, parts.append, parts.append, {"MAX_MEMORY_FILE_SIZE": len(data)})
        for start in range(0, len(data), _BYTES_AT_ONCE):
            parser.write(data[start : start + _BYTES_AT_ONCE])
            if len(parts) > _MAX_PARTS:
                raise ValueError(f"it has more than {_MAX_PARTS} parts")
        parser.finalize()
        for part in parts:
            name = (part.field_name or b"").decode()
            if hasattr(part, "file_object"):
                part.file_object.seek(0)
                files[name] = part.file_object.read()
            elif part.value and name.endswith("[]"):
                fields[name[:-2]] = [*fields.get(name[:-2], ()), part.value.decode()]
            elif part.value:
                fields[name] = part.value.decode()
    except ValueError as error:
        raise RequestError(f"The body is not a valid multipart form of UTF-8: {error!s:.200}") from error
    return fields, files
