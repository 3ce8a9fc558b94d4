"""Tools for developing Huddle. They are not shipped."""
