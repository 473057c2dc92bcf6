from tests.engine.server.soak import soak


def test_a_small_soak(tiny):
    assert soak(tiny, requests=100, clients=24)["statuses"][200] > 60
