# The last step of the small job, for pyinfra and Ansible: restart three servers if asked, and wait for their ports.
cd "$HOME/job" || exit
for port in 20001 20002 20003; do
  if [ -f $port.pid ] && kill -0 "$(cat $port.pid)"; then
    [ "$1" = restart ] || continue
    kill "$(cat $port.pid)"
    while busybox nc 127.0.0.1 $port </dev/null 2>/dev/null; do sleep 0.005; done
  fi
  setsid busybox httpd -f -p $port -h files </dev/null >/dev/null 2>&1 &
  echo $! >$port.pid
done
for port in 20001 20002 20003; do
  until busybox nc 127.0.0.1 $port </dev/null 2>/dev/null; do sleep 0.005; done
done
