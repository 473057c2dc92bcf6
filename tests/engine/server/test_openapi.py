"""The OpenAPI document, against the server that it describes."""

import jsonschema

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
        assert http.post(path, json=body["example"]).status_code == 200
        wrong = dict.fromkeys(body["example"], 1.5)
        assert not validator.is_valid(wrong)
        assert http.post(path, json=wrong).status_code == 400
