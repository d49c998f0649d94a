"""Attribution of a prediction's log odds to the input columns, by integrated gradients."""
