"""Tables as people save them: CSV and its kin, spreadsheets and JSON records."""
