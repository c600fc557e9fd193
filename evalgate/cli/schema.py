"""`evalgate schema`: JSON Schemas for editors and scripts, generated from the models."""

import argparse
import json
from typing import Any

KINDS = ("case", "graders", "routing", "rules", "result")


def configure(parser: argparse.ArgumentParser) -> None:
    files = "case.yaml, shared-graders.yaml, routing.yaml, evalgate.yaml or the result document."
    parser.add_argument("kind", choices=KINDS, help=files)


def execute(args: argparse.Namespace) -> int:
    print(json.dumps(schema_of(args.kind), indent=2))
    return 0


def schema_of(kind: str) -> dict[str, Any]:
    from pydantic import BaseModel
    from pydantic.json_schema import GenerateJsonSchema

    from evalgate.results.document import ResultDocument
    from evalgate.suite.definition import CaseSchema
    from evalgate.suite.routing import RoutingSchema
    from evalgate.suite.rules import RulesFile
    from evalgate.suite.shared_graders import SharedGradersSchema

    class WithoutFieldTitles(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    models: dict[str, type[BaseModel]] = {
        "case": CaseSchema,
        "graders": SharedGradersSchema,
        "routing": RoutingSchema,
        "rules": RulesFile,
        "result": ResultDocument,
    }
    schema = models[kind].model_json_schema(schema_generator=WithoutFieldTitles)
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema}
