"""Under which name a case's runs are recorded, and which of them have been retired."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from evalgate.digests import digest
from evalgate.plan.variants import Variant
from evalgate.recordings.store import Entry, Store
from evalgate.suite import layout
from evalgate.suite.files import readable_entries
from evalgate.suite.model import Case

_DAY = 86_400


class Samples:
    """A case's runs are recorded under its plugins' names and the folder in which it first ran.

    So neither renaming that folder costs anything, nor running the suite from a marketplace's root.
    """

    def __init__(self, store: Store, root: Path) -> None:
        self._store = store
        self._root = root
        # By where a case is today, the folder that it is recorded under.
        self._folders: dict[Path, str] = {}
        self._taken: set[tuple[str, str]] = set()
        self._kept: set[Case] = set()
        self._retired: dict[str, float] = {}

    def name_of(self, case: Case) -> str:
        return f"{_owner(case)}/{self._recorded_folder(case)}"

    def has_run(self, case: Case) -> bool:
        """Whether any run of its prompt was recorded. Routing queries leave no such mark."""
        return bool(self._store.group(_key(case)))

    def keep_name(self, case: Case) -> None:
        """Call it when a run of the case is recorded."""
        if case not in self._kept and _holds_a_case(self._root / case.dir):
            self._kept.add(case)
            # One entry a day outlives the runs, and does not pile up.
            fields = {"dir": self._folder(case), "name": self._recorded_folder(case), "day": int(time.time() // _DAY)}
            self._store.add(_key(case), Entry(fields))

    def retired_before(self, case: Case, variant: Variant) -> float:
        if (key := self._retirement_key(case, variant)) not in self._retired:
            self._retired[key] = max((entry.value["before"] for entry in self._store.group(key)), default=0)
        return self._retired[key]

    def retire(self, case: Case, variant: Variant, before: float) -> None:
        """Runs that began before that time are no longer reused or replayed."""
        self._retired[key := self._retirement_key(case, variant)] = before
        self._store.add(key, Entry({"before": before}))

    def _retirement_key(self, case: Case, variant: Variant) -> str:
        return digest("retired", self.name_of(case), case.prompt, variant.made_from or variant.name, variant.model)

    def _folder(self, case: Case) -> str:
        return os.path.relpath(self._root / case.dir, case.eval_dir.parent)

    def _recorded_folder(self, case: Case) -> str:
        if (place := self._root / case.dir) not in self._folders:
            choices = (*self._earlier_folders(case), self._folder(case))
            free = (folder for folder in choices if (_owner(case), folder) not in self._taken)
            self._folders[place] = next(free, f"{case.dir}/.")
            self._taken.add((_owner(case), self._folders[place]))
        return self._folders[place]

    def _earlier_folders(self, case: Case) -> Iterator[str]:
        """Its own first, and then those of cases with the same prompt whose folders have gone."""
        own, known = self._folder(case), [entry.value for entry in self._store.group(_key(case))]
        for fields in sorted(known, key=lambda fields: (fields["dir"] != own, -fields["day"], fields["name"])):
            others = {fields["dir"], fields["name"]} - {own}
            is_in_use = any(_holds_a_case(case.eval_dir.parent / other) for other in others)
            # A routing query has no folder.
            if not others or (not is_in_use and _holds_a_case(self._root / case.dir)):
                yield fields["name"]


def _owner(case: Case) -> str:
    return " ".join(plugin.name for plugin in case.plugins)


def _key(case: Case) -> str:
    return digest("case", _owner(case), case.prompt)


def _holds_a_case(folder: Path) -> bool:
    """The name of a table's row is its case's folder and one more part."""
    return any(layout.case_files(readable_entries(each)) for each in (folder, folder.parent))
