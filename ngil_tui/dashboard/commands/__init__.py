"""Jobs: `ngil` commands that the dashboard fills in from a form, starts and follows."""
