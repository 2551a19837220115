import pytest
from conftest import server
from temporalio.client import Client

from . import switches
from .site import Site


@pytest.fixture(params=["embedded", "kafka"])
def kind(request):
    return request.param


@pytest.fixture
async def make_site(fresh):
    """Makes the streams `in` and `out`, a task queue and a client."""
    sites = []
    switches.reset()

    async def make(kind, shards=None, **options):
        client = await Client.connect(server("ACKLINE_TEST_TEMPORAL"), **options)
        sites.append(Site(client, kind, {"in": fresh(kind, shards), "out": fresh(kind)}))
        return sites[-1]

    yield make
    for site in sites:
        await site.terminate_all()


@pytest.fixture
async def site(make_site, kind):
    """On each back end in turn."""
    return await make_site(kind)


@pytest.fixture
async def local(make_site):
    """On the embedded log, for what does not depend on the back end."""
    return await make_site("embedded")
