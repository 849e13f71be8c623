#!/usr/bin/env bash
# A throwaway one-node Slurm on loopback, for trying `sb3-quantum sweep --slurm`. It needs root and Debian's slurm-wlm.
#   scripts/one_node_slurm.sh start DIR    then: export SLURM_CONF=DIR/slurm.conf
#   scripts/one_node_slurm.sh stop DIR
set -euo pipefail
if [ $# -ne 2 ] || { [ "$1" != start ] && [ "$1" != stop ]; }; then
  echo "usage: $0 start|stop DIR" >&2
  exit 2
fi
dir=$(realpath -m "$2")
export SLURM_CONF="$dir/slurm.conf"

if [ "$1" = stop ]; then
  scancel --me || true
  for _ in $(seq 60); do  # the runs save first
    [ -n "$(squeue --noheader)" ] || break
    sleep 1
  done
  for daemon in slurmd slurmctld munged; do
    [ ! -f "$dir/$daemon.pid" ] || kill "$(cat "$dir/$daemon.pid")" || true
  done
  exit
fi

command -v slurmctld >/dev/null || { echo "Slurm is not installed: apt-get install slurm-wlm" >&2; exit 1; }
mkdir -p "$dir/state" "$dir/spool"
[ -f "$dir/munge.key" ] || mungekey --create --keyfile="$dir/munge.key"
munged --force --key-file="$dir/munge.key" --socket="$dir/munge.socket" --pid-file="$dir/munged.pid" \
  --log-file="$dir/munged.log" --seed-file="$dir/munged.seed"

node=$(hostname -s)
cat >"$SLURM_CONF" <<EOF
ClusterName=local
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$node NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=$(free -m | awk '/^Mem/ {print $2}')
PartitionName=local Nodes=ALL Default=YES State=UP
EOF
slurmctld
slurmd
echo "export SLURM_CONF=$SLURM_CONF"
