"""Forecasting: times, the search for periods, and the forecasters."""
