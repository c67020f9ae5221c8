# A simulated device: sshd, python3 and a user who is not root. Nothing of deploy's is in it.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

# iproute2 shapes the device's link. A password of * allows key logins, where a locked account would not.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends iproute2 openssh-server python3 \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
 && useradd --create-home --password '*' device \
 && mkdir -p /run/sshd

# Each container makes a host key of its own, and lets in the public key in $AUTHORIZED_KEY.
CMD ["sh", "-ec", "key=/etc/ssh/ssh_host_ed25519_key; [ -s $key.pub ] || ssh-keygen -q -t ed25519 -N '' -f $key; \
echo \"$AUTHORIZED_KEY\" > /etc/ssh/authorized_keys; sh -ec \"$ON_BOOT\"; \
exec /usr/sbin/sshd -D -e -h $key -o AuthorizedKeysFile=/etc/ssh/authorized_keys -o PasswordAuthentication=no -o UsePAM=no"]
