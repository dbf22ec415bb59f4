"""Reading tables, and named data sets. Knows no model or kernel."""
