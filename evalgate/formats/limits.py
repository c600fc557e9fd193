"""The stated limits of a suite, far above what real ones need."""

MEGABYTE = 1_000_000

DEFINITION_BYTES = 2 * MEGABYTE
TRANSCRIPT_BYTES = 50 * MEGABYTE
YAML_DEPTH = 64
# Counted with every alias expanded.
YAML_VALUES = 50_000
YAML_CHARACTERS = 10_000_000
FAULTY_VALUES = 200
# The regex engine compiles alternatives by recursion, and some tens of thousands of them overflow its stack.
REGEX_CHARACTERS = 10_000
TABLE_ROWS = 1000
AGENT_STEPS = 100
USER_REPLIES = 50
FOLDER_DEPTH = 64
SUITE_FOLDERS = 100_000
COPY_ENTRIES = 200_000
COPY_BYTES = 1000 * MEGABYTE
# For files that are copied although no case names them: those around a link's target,
# and the repository around a scaffold's suite.
SURROUNDING_ENTRIES = 20_000
SURROUNDING_BYTES = 100 * MEGABYTE
