"""From the name that a user gives to a folder that workers can load."""
