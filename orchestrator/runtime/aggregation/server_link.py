"""A member's line to its group's servers. Each server holds an equal part of every tensor."""

from orchestrator.domain.topology import Group
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import INBOX_BYTES, WEIGHTS, Call, CallWithUpload, Reply, Upload
from orchestrator.protocol.message import Received
from orchestrator.runtime.aggregation.downlink import Mirror
from orchestrator.runtime.learning.serialization import from_messages, index_bytes, index_of, to_message
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.transport.window import CHUNK


class ServerLink:
    def __init__(self, conversation: Membership, group: Group, members: int) -> None:
        self._conversation, self._group, self._members = conversation, group, members
        self._mirror = Mirror(group.compression, len(group.servers)) if group.compression else None

    def upload_of(self, tensors: Tensors) -> Upload:
        """If every round waits for all members anyway, the servers fetch large updates in an order of their own."""
        index = index_of(tensors)
        size = index_bytes(index)
        is_large = size * self._members > INBOX_BYTES * len(self._group.servers)
        return Upload(index, size, is_large, is_sent=not (is_large and self._group.waits_for_all))

    def send_ahead(self, tensors: Tensors) -> Upload:
        """One of several uploads. The shards take them in this order, once a later call has named them."""
        index = index_of(tensors)
        upload = Upload(index, index_bytes(index))
        for server in self._group.servers if index else ():
            self._conversation.send(server, aggregation.Part(), self._part(server, upload, tensors))
        return upload

    def call(self, call: Call, tensors: Tensors) -> tuple[Reply, Tensors]:
        """Returns the first server's reply, and the tensors that all servers sent."""
        conversation, servers = self._conversation, self._group.servers
        upload = call.upload if isinstance(call, CallWithUpload) else aggregation.NO_UPLOAD
        payload = b""
        if upload.index and upload.is_sent:
            if upload.is_large:
                conversation.send(servers[0], aggregation.AskToUpload(upload.size))
                conversation.take(aggregation.Answer, servers[0])
            self._send_to_other_shards(upload, tensors)
            payload = self._part(servers[0], upload, tensors)
        conversation.send(servers[0], call, payload)
        replies: dict[str, Received[aggregation.Answer]] = {}
        while len(replies) < len(servers):
            answer = conversation.take(aggregation.Answer)
            if isinstance(answer.message, aggregation.SendPart):
                conversation.send(answer.sender, aggregation.Part(), self._part(answer.sender, upload, tensors))
            else:
                replies[answer.sender] = answer
        reply = replies[servers[0]].message
        assert isinstance(reply, Reply)
        received = from_messages(reply.index, [replies[server].payload for server in servers])
        return reply, self._mirror.values_of(received) if self._mirror and reply.matrix == WEIGHTS else received

    def _send_to_other_shards(self, upload: Upload, tensors: Tensors) -> None:
        """A shard must never wait for a part from a member that is slow or may go, so those arrive before the call."""
        group = self._group
        must_arrive = bool(group.min_members) or (not group.waits_for_all and upload.size > CHUNK)
        for server in group.servers[1:]:
            part = self._part(server, upload, tensors)
            self._conversation.send(server, aggregation.Part(), part, is_awaited=must_arrive)
        if must_arrive:
            for server in group.servers[1:]:
                self._conversation.await_delivery(server)

    def _part(self, server: str, upload: Upload, tensors: Tensors) -> bytes:
        servers = self._group.servers
        return to_message(upload.index, tensors, servers.index(server), len(servers))
