"""One case over a table of inputs."""

import pytest

from evalgate.audit.keeping import keep_answer
from evalgate.cli.main import main
from evalgate.errors import UserError
from tests.suite.support import assert_one, found, grader

PROMPT = "Capital of {{row.country}}?"
ANSWER = grader("type: regex", "{{row.expected_answer}}")
CSV = 'country,expected_answer\nPeru,Lima\nCôte d\'Ivoire,"Yamoussoukro, CI"\n'


def table(plugin, content=CSV, name="rows.csv", prompt=PROMPT, check=ANSWER, **more):
    plugin.case(prompt=prompt, grader=check, yaml=f"rows: {name}\n", **more)
    plugin.write(f"evals/a/{name}", content)
    return plugin.load()


def rows(suite):
    assert found(suite, "error") == []
    return {case.name: (case.prompt, case.graders[0].pattern) for case in suite.cases}


def test_each_row_is_a_case_with_its_own_prompt_grader_and_dir(plugin):
    suite = table(plugin, "id,country,expected_answer\npe,Peru,Lima\nus,the US,D.C.\n")
    assert rows(suite) == {"a/pe": ("Capital of Peru?", "Lima"), "a/us": ("Capital of the US?", r"D\.C\.")}
    assert ([case.dir for case in suite.cases], suite.cases_found) == (["evals/a/pe", "evals/a/us"], 2)
    assert_one(suite, "note", "case.yaml:3", "ignores `rows`")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("rows.csv", CSV.replace("\n", "\r")),
        ("rows.csv", "sep=;\nCountry;Expected Answer\nPeru;Lima\nCôte d'Ivoire;Yamoussoukro, CI\n;\n"),
        ("rows.csv", "Country,\nAs of May,\n,\n" + CSV.replace("\n", ",,\n") + "\n\n"),
        ("rows.csv", 'country , expected_answer\n Peru , Lima\nCôte d\'Ivoire, "Yamoussoukro, CI"'),
        ("rows.tsv", "expected-answer\tnote\tcountry\nYamoussoukro, CI\t\tCôte d'Ivoire\nLima\tx\tPeru\n"),
        (
            "rows.yml",
            "- {country: Peru, expected_answer: Lima}\n- country: Côte d'Ivoire\n  Expected answer: Yamoussoukro, CI\n",
        ),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_cases(plugin, name, content):
    clean = rows(table(plugin))
    assert len(clean) == 2
    assert rows(table(plugin, content, name)) == clean


def test_names_survive_new_rows_another_order_and_an_edited_answer(plugin):
    before = rows(table(plugin))
    after = rows(table(plugin, "country,expected_answer\nperu,x\nCôte d'Ivoire,Abidjan\nPeru,Lima\n"))
    assert [name[:-6] for name in before] == ["a/côte-d-ivoire-", "a/peru-"]
    assert [after[name][0] for name in before] == [prompt for prompt, _ in before.values()]


def test_an_id_cannot_lead_out_of_the_results_folder(plugin):
    [case] = table(plugin, "id,country,expected_answer\n../../x,Peru,Lima\n").cases
    assert case.dir[:-6] == "evals/a/x-"


def test_filters_and_rules_take_the_case_or_one_row(plugin):
    plugin.write("evals/evalgate.yaml", "rules: [{case: a, threshold: 0.5}, {case: a/us, threshold: 0.2}]")
    table(plugin, "id,country,expected_answer\npe,Peru,Lima\nus,US,DC\n")
    assert [case.rules.threshold for case in plugin.load(case=("a",)).cases] == [0.5, 0.2]
    assert list(rows(plugin.load(case=("a/us",)))) == ["a/us"]


def test_a_value_stays_text_wherever_it_goes(plugin):
    content = "rows:\n- {id: r, v: '$(x) \"{{row.id}}\"', n: 1.10, turns: 4, shape: [1]}\n"
    graders = """graders:
- {name: run, type: command, run: 'grep -F {{row.v}} out'}
- {name: call, type: tool_used, tool: Bash, input_match: '{{row.v}}'}
- {name: raw, type: regex, pattern: '{{row.n|raw}} {{row.n}}'}
- {name: fits, type: json_schema, schema: {const: '{{row.shape}}'}}
"""
    options = "max_turns: '{{row.turns}}'\nenv: {EVAL_N: '{{row.n}}'}"
    plugin.case(frontmatter=options, prompt="{{ row.v }}", grader=None, yaml=content + graders)
    case = plugin.only_case()
    run, call, raw, fits = case.graders
    assert (case.prompt, case.max_turns, case.env) == ('$(x) "{{row.id}}"', 4, {"EVAL_N": "1.10"})
    assert run.run == "grep -F '$(x) \"{{row.id}}\"' out"
    assert call.input_match == r'\$\(x\) \\"\{\{row\.id\}\}\\"'
    assert (raw.pattern, fits.content) == (r"1.10 1\.10", {"const": [1]})


@pytest.mark.parametrize(
    ("changes", "parts"),
    [
        ({"content": CSV + "Chile,Santiago,CL\n"}, ["rows.csv:4", "3 cells", "double quotes"]),
        ({"content": CSV + "Total\n"}, ["rows.csv:4", "1 cell"]),
        ({"content": CSV + 'Chile,"Santiago\nMali,Bamako\n'}, ["rows.csv:4", "not valid CSV"]),
        ({"content": CSV + "Peru,Cusco\n"}, ["rows.csv:4", "line 2", "same inputs"]),
        ({"content": "id,country\nA,x\na,y\n"}, ["rows.csv:3", "the `id` `a`"]),
        ({"content": CSV.replace("country", "contry")}, ["rows.csv:1", "Did you mean `contry`"]),
        ({"content": "country,Country\na,b\n"}, ["Two columns"]),
        ({"content": "country,expected_answer\nTotal,\n"}, ["rows.csv:2", "is empty in this row"]),
        ({"content": "country\n"}, ["no rows"]),
        ({"content": "country\n" + "\n".join(map(str, range(1001)))}, ["limit of 1,000 rows"]),
        ({"content": CSV.encode("cp1252")}, ["rows.csv:3", "UTF-8"]),
        ({"content": "- Peru\n", "name": "rows.yaml"}, ["rows.yaml:1", "not a mapping"]),
        ({"name": "rows.xlsx"}, ["Save it as CSV"]),
        ({"prompt": "Hello."}, ["case.yaml:3", "same prompt"]),
        ({"check": grader("type: regex", "{{row.expected_answr}}")}, ["g.md:4", "Did you mean `expected_answer`"]),
        ({"check": grader("type: command", 'grep "{{row.country}}" x')}, ["g.md:4", "inside quotes"]),
    ],
)
def test_a_mistake_is_reported_once_and_no_row_runs(plugin, changes, parts):
    suite = table(plugin, **changes)
    assert_one(suite, "error", *parts)
    assert suite.cases == ()


def test_a_row_that_lacks_a_value_does_not_stop_the_others(plugin):
    suite = table(plugin, "- {id: a, country: Peru, expected_answer: Lima}\n- {id: b, country: Mali}\n", "rows.yaml")
    [error] = [problem for problem in suite.problems if problem.severity == "error"]
    assert (error.case, [case.name for case in suite.cases]) == ("a/b", ["a/a"])


def test_validate_sums_up_the_rows_that_are_alike(plugin, capsys):
    table(plugin, "id,country,expected_answer\n" + "".join(f"r{row},c{row},a\n" for row in range(40)))
    plugin.write("evals/evalgate.yaml", "rules: [{case: a/r7, ablation: none}]")
    assert main(["validate", str(plugin.root)]) == 0
    assert capsys.readouterr().out.partition("\n\n")[0].split("\n") == [
        "ok  a (39 rows): 1 grader, 3 runs with and without the plugin",
        "ok  a/r7: 1 grader, 3 runs in one arm",
    ]


def test_no_answer_is_kept_for_a_grader_that_differs_by_row(plugin):
    suite = table(plugin)
    with pytest.raises(UserError, match="differs from row to row"):
        keep_answer(suite, (suite.cases[0].name, "g"), "pass", "with-1", None)


def test_the_audit_lists_a_weak_grader_once_for_all_rows(plugin, capsys):
    table(plugin, check=grader("type: regex", "{{row.country}}"))
    assert main(["audit", str(plugin.root)]) == 0
    [line] = [line for line in capsys.readouterr().out.split("\n") if "matches the prompt" in line]
    assert line.count("`a/") == 2
