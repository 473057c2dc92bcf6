from tests.audit.check.conftest import checkout, shop  # noqa: F401
