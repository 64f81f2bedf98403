"""A small Kubernetes toolkit: client, informer and work queue. It knows nothing of gangs."""
