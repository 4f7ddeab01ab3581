"""A gRPC proxy on loopback that loses replies after the server has acted."""

from concurrent.futures import ThreadPoolExecutor

import grpc


class Proxy(grpc.GenericRpcHandler):
    def __init__(self, upstream):
        self.drops = lambda method: False
        self.blocks = lambda method: False
        self.rewrites = lambda request: request
        self.seen, self.dropped = [], []
        unlimited = [("grpc.max_receive_message_length", -1)]
        self._upstream = grpc.insecure_channel(upstream, unlimited)
        self._server = grpc.server(ThreadPoolExecutor(16), handlers=[self], options=unlimited)
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(None).wait()
        self._upstream.close()

    def drop_first(self, method, count=1):
        self.drops = lambda seen: seen == method and self.dropped.count(method) < count

    def service(self, details):
        method = details.method.rpartition("/")[2]
        metadata = [
            (key, value) for key, value in details.invocation_metadata if key != "user-agent"
        ]

        def forward(request, context):
            if self.blocks(method):
                context.abort(grpc.StatusCode.UNAVAILABLE, "request lost")
            self.seen.append(method)
            reply = refusal = None
            try:
                reply = self._upstream.unary_unary(details.method)(
                    self.rewrites(request), metadata=metadata, timeout=60
                )
            except grpc.RpcError as error:
                refusal = error
            if self.drops(method):
                self.dropped.append(method)
                context.abort(grpc.StatusCode.UNAVAILABLE, "reply lost")
            if refusal is not None:
                context.set_trailing_metadata(
                    [it for it in refusal.trailing_metadata() if it[0].endswith("-bin")]
                )
                context.abort(refusal.code(), refusal.details())
            return reply

        return grpc.unary_unary_rpc_method_handler(forward)
