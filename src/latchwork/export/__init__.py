"""Write a session to a folder of records and reports, and read such a folder back."""
