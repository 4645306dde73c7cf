"""The databases that can hold a feedback store."""
