"""The rules, and the one state machine that they share. Pure: the service and `backtest` both drive it."""
