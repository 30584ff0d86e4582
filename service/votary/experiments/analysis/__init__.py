"""From an experiment's records and feedback to its report. Nothing here touches the database."""
