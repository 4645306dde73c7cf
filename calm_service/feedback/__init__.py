"""The feedback store."""
