"""The output of clinfo, as users paste it: plain, `--raw`, `--json`, and AMD's."""
