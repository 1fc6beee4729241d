//! A kubelet's pod-resources service, served by tonic on a Unix socket. Its messages follow
//! Kubernetes's api.proto, and have fields that gpuvitals does not know.

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use prost::Message;
use tokio::net::UnixListener;
use tokio::sync::oneshot;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::body::Body;
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};

#[derive(Clone, Message)]
pub struct Pods {
    #[prost(message, repeated, tag = "1")]
    pod_resources: Vec<Pod>,
}

#[derive(Clone, Message)]
pub struct Pod {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Container>,
}

#[derive(Clone, Message)]
struct Container {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    devices: Vec<Devices>,
    #[prost(int64, repeated, tag = "3")]
    cpu_ids: Vec<i64>,
    #[prost(message, repeated, tag = "5")]
    dynamic_resources: Vec<Claim>,
}

#[derive(Clone, Message)]
struct Devices {
    #[prost(string, tag = "1")]
    resource_name: String,
    #[prost(string, repeated, tag = "2")]
    device_ids: Vec<String>,
}

#[derive(Clone, Message)]
struct Claim {
    #[prost(string, tag = "2")]
    claim_name: String,
    #[prost(message, repeated, tag = "4")]
    claim_resources: Vec<Claimed>,
}

#[derive(Clone, Message)]
struct Claimed {
    #[prost(string, tag = "2")]
    driver_name: String,
    #[prost(string, tag = "4")]
    device_name: String,
}

/// A pod in the namespace `team`, whose container `main` has these devices.
pub fn pod(name: &str, resource: &str, ids: &[&str]) -> Pod {
    let devices = Devices {
        resource_name: resource.into(),
        device_ids: ids.iter().map(|&id| id.into()).collect(),
    };
    let container = |name: &str, devices| Container {
        name: name.into(),
        devices,
        cpu_ids: vec![2, 3],
        dynamic_resources: Vec::new(),
    };
    Pod {
        name: name.into(),
        namespace: "team".into(),
        containers: vec![
            container("sidecar", Vec::new()),
            container("main", vec![devices]),
        ],
    }
}

/// A pod that has a device through dynamic resource allocation.
pub fn claimant(driver: &str, device: &str) -> Pod {
    let mut pod = pod("claimant", "", &[]);
    pod.containers[1].dynamic_resources.push(Claim {
        claim_name: "claim".into(),
        claim_resources: vec![Claimed {
            driver_name: driver.into(),
            device_name: device.into(),
        }],
    });
    pod
}

#[derive(Clone)]
pub enum Answer {
    Pods(Vec<Pod>),
    Refusal(Status),
    Silence,
}

/// Dropping it ends the server, and removes its socket.
pub struct Kubelet {
    lister: Lister,
    socket: PathBuf,
    _alive: oneshot::Sender<()>,
}

impl Kubelet {
    pub fn start(socket: &Path, pods: Vec<Pod>) -> Self {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().unwrap();
        let listener = runtime.block_on(async { UnixListener::bind(socket) });
        let incoming = UnixListenerStream::new(listener.unwrap());
        let lister = Lister(Arc::new(Mutex::new(Answer::Pods(pods))));
        let server = tonic::transport::Server::builder();
        runtime.spawn(server.serve_with_incoming(lister.clone(), incoming));
        let (_alive, dropped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(dropped));
        Self {
            lister,
            socket: socket.into(),
            _alive,
        }
    }

    pub fn answer(&self, answer: Answer) {
        *self.lister.0.lock().unwrap() = answer;
    }

    pub fn flag(&self) -> String {
        format!("--workloads.kubelet-socket={}", self.socket.display())
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        fs::remove_file(&self.socket).unwrap();
    }
}

#[derive(Clone)]
struct Lister(Arc<Mutex<Answer>>);

type Later<T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send>>;

impl UnaryService<()> for Lister {
    type Response = Pods;
    type Future = Later<Response<Pods>, Status>;

    fn call(&mut self, _: Request<()>) -> Self::Future {
        let answer = self.0.lock().unwrap().clone();
        Box::pin(async {
            match answer {
                Answer::Pods(pod_resources) => Ok(Response::new(Pods { pod_resources })),
                Answer::Refusal(status) => Err(status),
                Answer::Silence => std::future::pending().await,
            }
        })
    }
}

impl tonic::codegen::Service<http::Request<Body>> for Lister {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Later<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let lister = self.clone();
        Box::pin(async move {
            Ok(match request.uri().path() {
                "/v1.PodResourcesLister/List" => {
                    let codec = tonic_prost::ProstCodec::default();
                    Grpc::new(codec).unary(lister, request).await
                }
                _ => Status::unimplemented("no such method").into_http(),
            })
        })
    }
}
