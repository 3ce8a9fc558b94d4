"""Estimates of what a gang loses by its spread, by waiting and by a restart. The actions weigh them."""
