"""The ground station: a PyQt5 client of the services, over gRPC and RTSP."""
