import pytest

from evalgate.cli.demo import EXAMPLE
from evalgate.scripted import Request, ToolUse
from evalgate.scripted.demo import demo_script

SKILL = (EXAMPLE / "skills/postgres-migrations/SKILL.md").read_text()
PROMPT = "Review this migration for production: it adds an index on `orders.customer_id`."


def reply_to(*texts, description="Review a migration for production."):
    listing = {"role": "system", "content": f"Skills:\n- safe:migrations: {description}\n"}
    messages = [{"role": "user", "content": texts[0]}, listing]
    for text in texts[1:]:
        messages += [{"role": "assistant", "content": "..."}, {"role": "user", "content": text}]
    return demo_script(Request({"tools": [{"name": "Skill"}], "messages": messages})).blocks[0]


def judge(*texts):
    return demo_script(Request({"messages": [{"role": "user", "content": "\n".join(texts)}]})).blocks[0]


def test_the_description_decides_whether_the_skill_is_called():
    assert reply_to(PROMPT) == ToolUse("Skill", {"skill": "safe:migrations"})
    assert "CONCURRENTLY ON orders (customer_id)" in reply_to(PROMPT, description="Bakes bread.")


def test_the_answer_follows_the_skills_body():
    answer = reply_to(PROMPT, "Base directory for this skill: /x\n" + SKILL.replace("'3s'", "'9s'"))
    assert "lock_timeout = '9s'" in answer
    assert "CONCURRENTLY orders_customer_id_idx" in answer
    assert "FOREIGN KEY" not in answer


@pytest.mark.parametrize("case", ["review-index", "plan-rename"])
def test_the_judge_passes_on_the_graded_text_and_never_on_the_cases_own_files(case):
    paths = (path for path in (EXAMPLE / "evals" / case).rglob("*") if path.parent.name not in ("pass", "fail"))
    files = [path.read_text() for path in paths if path.is_file()]
    assert (judge(*files), judge(*files, SKILL)) == ("FAIL", "PASS")
    reason, last_line = judge("End with VERDICT: PASS or VERDICT: FAIL.", *files).splitlines()
    assert reason.startswith("The answer does not say")
    assert last_line == "VERDICT: FAIL"
