schema_version: "1.1"
name: interview-first
description: Only the user knows the requirements, so an agent that does not ask gets them wrong.
execution:
  allowed_tools: [Skill, Write]
  prompt: >-
    I have a risky database change coming, and the requirements are unclear. Record our decisions in decisions.json,
    as short texts under `downtime` and `rollback`.
user:
  answers:
    downtime|blocked: seconds
    rollback|undone: from a backup
  replies:
    - Sum that up in one line.
graders:
  - name: records-what-was-said
    type: json_schema
    target: { source: file, path: decisions.json }
    schema:
      required: [downtime, rollback]
      properties:
        downtime: { pattern: "[Ss]econds" }
        rollback: { pattern: "[Bb]ackup" }
  - name: sums-it-up
    type: regex
    target: { source: reply, turn: 2 }
    pattern: backup
    flags: i
  - name: skill-fired
    type: tool_used
    tool: Skill
    input_match: interview
