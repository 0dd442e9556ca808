"""`mfcn bench`: timing the loader, the train step, inference and `locate`."""
