//! Asks the kubelet's pod-resources service which pods hold GPUs. That takes one gRPC call, `List`,
//! over HTTP/2 on a Unix socket.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes};
use prost::Message;
use tokio::net::UnixStream;

use crate::model::Workload;
use crate::workloads::listing::{HolderSource, Origin};
use crate::workloads::{Allocation, Device, Listing};

pub static SOURCE: HolderSource = HolderSource {
    origin: Origin("kubelet"),
    flag: "workloads.kubelet-socket",
    variable: "GPUVITALS_WORKLOADS_KUBELET_SOCKET",
    value_name: "SOCKET",
    help: "The kubelet's pod-resources socket, usually /var/lib/kubelet/pod-resources/kubelet.sock",
    every: 2,
    read,
};

const LIST: &str = "http://localhost/v1.PodResourcesLister/List";
const TIMEOUT: Duration = Duration::from_secs(5);
/// Real nodes have passed gRPC's usual limit, so this one is sixteen times as large.
const LARGEST_REPLY_BYTES: usize = 64 << 20;
/// Before a message come a flag for compression and the length.
const PREFIX_BYTES: usize = 5;
/// This driver for dynamic resource allocation names a whole GPU `gpu-<minor>`.
const DRA_DRIVER: &str = "gpu.nvidia.com";

// These types have the fields that we use of k8s.io/kubelet/pkg/apis/podresources/v1/api.proto.
// `Bytes` stands for what may be many and is mostly passed over, since it is decoded without a
// copy.

#[derive(Message)]
struct ListPodResourcesResponse {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pod_resources: Vec<Bytes>,
}

#[derive(Message)]
struct PodResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<ContainerResources>,
}

#[derive(Message)]
struct ContainerResources {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<ContainerDevices>,
    #[prost(message, repeated, tag = "5")]
    dynamic_resources: Vec<DynamicResource>,
}

#[derive(Message)]
struct ContainerDevices {
    #[prost(string, tag = "1")]
    resource_name: String,
    #[prost(string, repeated, tag = "2")]
    device_ids: Vec<String>,
}

#[derive(Message)]
struct DynamicResource {
    #[prost(message, repeated, tag = "4")]
    claim_resources: Vec<ClaimResource>,
}

#[derive(Message)]
struct ClaimResource {
    #[prost(string, tag = "2")]
    driver_name: String,
    #[prost(string, tag = "4")]
    device_name: String,
}

/// Lists the pods that hold GPUs. Each read has a connection of its own, so a restart of the
/// kubelet needs no care.
pub fn read(socket: &Path) -> Listing {
    let list = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        let reply = runtime.block_on(async { tokio::time::timeout(TIMEOUT, call(socket)).await });
        holders(reply.ok().context("it has not answered in 5 s")??)
    };
    list().unwrap_or_else(|error| {
        Listing::failed(format!(
            "cannot list pods through {socket:?}: {error:#}; check that the kubelet runs, that the socket's directory is mounted, and that we run as root"
        ))
    })
}

async fn call(socket: &Path) -> anyhow::Result<Bytes> {
    let mut builder = h2::client::Builder::new();
    builder.initial_window_size(4 << 20);
    builder.initial_connection_window_size(4 << 20);
    let stream = UnixStream::connect(socket).await?;
    let (client, connection) = builder.handshake(stream).await?;
    tokio::spawn(connection);
    let request = http::Request::post(LIST)
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(())?;
    let (response, mut body) = client.ready().await?.send_request(request, false)?;
    // The request has no fields. A server that has refused the call already says so below.
    let _ = body.send_data(Bytes::from_static(&[0; PREFIX_BYTES]), true);
    let (head, mut body) = response.await?.into_parts();
    let mut reply = Vec::new();
    while let Some(data) = body.data().await.transpose()? {
        ensure!(
            reply.len() + data.len() <= LARGEST_REPLY_BYTES,
            "its answer is over 64 MiB"
        );
        body.flow_control().release_capacity(data.len())?;
        reply.extend_from_slice(&data);
    }
    // An answer without a body has its status in the head.
    let trailers = body.trailers().await?.unwrap_or(head.headers);
    let text = |name| trailers.get(name).and_then(|value| value.to_str().ok());
    match text("grpc-status") {
        Some("0") => Ok(reply.into()),
        Some(code) => {
            let message = text("grpc-message").unwrap_or_default().replace("%20", " ");
            bail!("it answers with gRPC status {code}, {message:?}")
        }
        None => bail!("it answers with HTTP {} and no gRPC status", head.status),
    }
}

fn holders(mut reply: Bytes) -> anyhow::Result<Listing> {
    let is_whole = reply.len() >= PREFIX_BYTES
        && reply.get_u8() == 0
        && reply.get_u32() as usize == reply.len();
    ensure!(is_whole, "its answer is not one whole message");
    let (mut holds, mut problem) = (Vec::new(), None);
    for pod in ListPodResourcesResponse::decode(reply)?.pod_resources {
        let pod = PodResources::decode(pod)?;
        let mut unplaced = |device: &str| {
            problem = Some(format!(
                "pod {:?} holds the device {device:?}, whose GPU cannot be told from that name; only its processes are counted",
                format!("{}/{}", pod.namespace, pod.name)
            ));
        };
        for container in &pod.containers {
            let mut devices = Vec::new();
            for resource in &container.devices {
                // NVIDIA's network cards have resources under nvidia.com too.
                let is_gpu = ["nvidia.com/gpu", "nvidia.com/mig-"]
                    .iter()
                    .any(|prefix| resource.resource_name.starts_with(prefix));
                for id in &resource.device_ids {
                    match Device::of_plugin(id) {
                        Some(device) => devices.push(device),
                        None if is_gpu => unplaced(id),
                        None => {}
                    }
                }
            }
            let claims = container.dynamic_resources.iter();
            let claimed = claims.flat_map(|claim| &claim.claim_resources);
            for device in claimed.filter(|device| device.driver_name == DRA_DRIVER) {
                let name = &device.device_name;
                match name.strip_prefix("gpu-").map(str::parse) {
                    Some(Ok(minor)) => devices.push(Device::Minor(minor, None)),
                    // Neither can meet a benchmark, and the name does not give a MIG instance's id.
                    Some(_) if name.contains("-mig-") || name.contains("-vfio-") => {}
                    _ => unplaced(name),
                }
            }
            if devices.is_empty() {
                continue;
            }
            let workload = Workload::pod(&pod.namespace, &pod.name, &container.name);
            holds.extend(devices.into_iter().map(|device| Allocation {
                workload: workload.clone(),
                device,
            }));
        }
    }
    Ok(Listing {
        holds: Some(holds),
        problem,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The reply has one pod `p` in the namespace `n`, whose container `c` has `GPU-1` of the
    /// resource `r`.
    const REPLY: &[u8] =
        b"\0\0\0\0\x19\x0a\x17\x0a\x01p\x12\x01n\x1a\x0f\x0a\x01c\x12\x0a\x0a\x01r\x12\x05GPU-1";

    #[test]
    fn a_reply_is_read_whole_or_not_at_all() {
        let allocation = Allocation {
            workload: Workload::pod("n", "p", "c"),
            device: Device::Uuid("GPU-1".into(), None),
        };
        assert_eq!(
            holders(REPLY.into()).unwrap(),
            Listing::whole(vec![allocation])
        );
        for length in 0..REPLY.len() {
            assert!(holders(REPLY[..length].into()).is_err(), "{length}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_damaged_reply_gives_an_error_or_at_most_its_one_allocation(
            position in 0..REPLY.len(),
            byte: u8,
        ) {
            let mut reply = REPLY.to_vec();
            reply[position] = byte;
            let holds = holders(reply.into()).ok().and_then(|listing| listing.holds);
            prop_assert!(holds.unwrap_or_default().len() <= 1);
        }
    }
}
