"""What live labels tell: quality, backtests and adaptation."""
