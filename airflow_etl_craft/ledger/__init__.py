"""Each schema's record of its loads. docs/ledger.md describes it."""
