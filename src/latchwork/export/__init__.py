"""A session as a folder of records and reports, and the way back from one."""
