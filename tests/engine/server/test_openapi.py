"""The OpenAPI document, against the server that it describes."""

import jsonschema

from livepath.server.dialects.pooling import POOLING
from tests.engine.server.talking import ROUTES


def test_each_example_fits_its_schema_and_is_served(http):
    document = http.get("/openapi.json").json()
    bodies = {
        path: operations["post"]["requestBody"]["content"]["application/json"]
        for path, operations in document["paths"].items()
        if "post" in operations
    }
    assert set(ROUTES) < set(bodies)
    for path, body in bodies.items():
        validator = jsonschema.Draft202012Validator(body["schema"] | {"components": document["components"]})
        assert validator.is_valid(body["example"])
        reply = http.post(path, json=body["example"])
        # This model neither embeds nor scores. The tests of pooling post those examples to ones that do.
        assert "This model does not" in reply.text if path in POOLING else reply.status_code == 200
        wrong = dict.fromkeys(body["example"], 1.5)
        assert not validator.is_valid(wrong)
        assert http.post(path, json=wrong).status_code == 400
