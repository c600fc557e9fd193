"""What a scaffold script depends on in the repository around it. Its own case's folder may be renamed."""

from collections.abc import Collection, Iterable

from evalgate.digests import digest
from evalgate.plan.reads import aspect_of, words_in
from evalgate.plan.staging import SuiteFiles
from evalgate.recordings.checkpoints import Read, ScaffoldReads
from evalgate.suite.model import Case

# Stands for the case's folder.
_OWN = "./"


def scaffold_reads(
    files: SuiteFiles, case: Case, read: Collection[str], listed: Iterable[str], made: str
) -> ScaffoldReads:
    """`made` is a digest of what the script left behind."""
    reach, own = files.for_scaffolds, f"{files.scaffold_name(case.path)}/"
    reads = [
        Read(
            0,
            _OWN + name.removeprefix(own) if name.startswith(own) else name,
            "content",
            aspect_of(reach, name, "content"),
        )
        for name in read
    ]
    assert case.scaffold_script
    sized = {
        *reach.named(words_in(case.scaffold_script.read_text(errors="replace"))),
        *(entry for folder in listed for entry in reach.entries_of(folder)),
    }
    names = sorted(sized.difference(read))
    return ScaffoldReads(sorted(reads), surroundings(files, names), names, made)


def changed_for_scaffold(files: SuiteFiles, case: Case, earlier: ScaffoldReads) -> str | None:
    """The first file that the script read and that has changed."""
    for read in earlier.reads:
        is_own = read.name.startswith(_OWN)
        name = f"{files.scaffold_name(case.path)}/{read.name.removeprefix(_OWN)}" if is_own else read.name
        if aspect_of(files.for_scaffolds, name, "content") != read.digest:
            return name.encode(errors="replace").decode()
    return None


def surroundings(files: SuiteFiles, sized: Iterable[str]) -> str:
    reach = files.for_scaffolds
    return digest(reach.shape_digest, [reach.size_of(name) for name in sized])
