"""What a fit can say beside its predictions: the report, doubtful labels, what to label next."""
