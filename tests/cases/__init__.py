"""Each module lists `CASES` for test_block_cases.py, or blocks that are `TESTED_IN` other files."""
