"""Plans jobs for a suite on disk, with no sandbox and no Claude Code."""

from types import SimpleNamespace

from evalgate.config import Settings
from evalgate.plan.jobs import Planner, RunRequest
from evalgate.plan.samples import Samples
from evalgate.plan.staging import SuiteFiles
from evalgate.plan.variants import Comparison
from evalgate.recordings.store import Store
from evalgate.secrets import Secrets
from evalgate.suite.loader import load_suite


def planner_for(plugin, *, contained=True, image="image", origin="origin", variables=None, **options):
    """A planner, and the suite's cases."""
    settings = Settings(target=str(plugin), **options)
    suite = load_suite(settings)
    assert [problem for problem in suite.problems if problem.severity == "error"] == []
    files = SuiteFiles(suite, plugin.parent, Secrets())
    sandbox = SimpleNamespace(identity=image, contained=contained, programs="")
    store = Store(plugin.parent / "cache", reads=True, writes=True, days=7, secrets=Secrets())
    return Planner(settings, files, variables or {}, origin, sandbox, Samples(store, suite.root)), suite.cases


def jobs_of(plugin, **options):
    """Each case's first run with the plugin."""
    planner, cases = planner_for(plugin, **options)
    return [planner.job(RunRequest(case, Comparison.usual(case).candidate)) for case in cases]
