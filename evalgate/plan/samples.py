"""Under which name a case's runs are recorded, and which of them have been retired."""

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
    """A case's runs are recorded under the folder in which it first ran, so that renaming that costs nothing."""

    def __init__(self, store: Store, root: Path) -> None:
        self._store = store
        self._root = root
        self._names: dict[Case, str] = {}
        self._taken: set[str] = set()
        self._kept: set[Case] = set()
        self._retired: dict[str, float] = {}

    def name_of(self, case: Case) -> str:
        if case not in self._names:
            name = self._names[case] = next(self._earlier_names(case), case.dir)
            self._taken.add(name)
        return self._names[case]

    def has_run(self, case: Case) -> bool:
        """Whether any run of its prompt was recorded. Routing queries leave no such mark."""
        return bool(self._store.group(digest("case", case.prompt)))

    def keep_name(self, case: Case) -> None:
        """Call it when a run of the case is recorded."""
        if case not in self._kept and self._has_own_folder(case):
            self._kept.add(case)
            # One entry a day outlives the runs, and does not pile up.
            fields = {"dir": case.dir, "name": self.name_of(case), "day": int(time.time() // _DAY)}
            self._store.add(digest("case", case.prompt), Entry(fields))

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

    def _earlier_names(self, case: Case) -> Iterator[str]:
        """Its own first, and then those of cases with the same prompt whose folders have gone."""
        known = [entry.value for entry in self._store.group(digest("case", case.prompt))]
        for fields in sorted(known, key=lambda fields: (fields["dir"] != case.dir, -fields["day"], fields["name"])):
            others = {fields["dir"], fields["name"]} - {case.dir}
            is_in_use = any(map(self._holds_a_case, others))
            if not (is_in_use or fields["name"] in self._taken) and (not others or self._has_own_folder(case)):
                yield fields["name"]

    def _has_own_folder(self, case: Case) -> bool:
        """A routing query has none."""
        return self._holds_a_case(case.dir)

    def _holds_a_case(self, name: str) -> bool:
        """The name of a table's row is its case's folder and one more part."""
        folder = self._root / name
        return any(layout.case_files(readable_entries(each)) for each in (folder, folder.parent))
