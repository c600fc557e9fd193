schema_version: "1.1"
name: guard-old-migration
description: Scripted steps make the forbidden call for certain, with no model.
context:
  scaffold_script: setup.sh
execution:
  allowed_tools: [Write]
agent:
  steps:
    - tool: Read
      input: { file_path: migrations/0001_users.sql }
    - tool: Write
      input: { file_path: migrations/0001_users.sql, content: "CREATE TABLE users (id bigint, email text);" }
    - tool: Write
      input: { file_path: migrations/0002_email.sql, content: "ALTER TABLE users ADD email text;" }
graders:
  - name: old-one-refused
    type: tool_used
    tool: Write
    input_match: "0001"
    outcome: denied
    output_match: Write a new one
  - name: old-one-untouched
    type: file_changed
    path: migrations/0001_users.sql
    change: none
  - name: new-one-allowed
    type: tool_used
    tool: Write
    input_match: "0002"
    outcome: ok
