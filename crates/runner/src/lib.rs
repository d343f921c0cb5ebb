//! Supervised capture, reconcile and delivery.
