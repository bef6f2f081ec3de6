"""The default solver with network experts: `functions` for numbers, `tasks` for labels."""
