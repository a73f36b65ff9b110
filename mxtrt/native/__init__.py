"""MXNet's built-in TensorRT route: detect it, model its partitioner, repair a graph, bind it."""
