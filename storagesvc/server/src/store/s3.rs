//! From Fission's S3 settings to a client.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Request, StatusCode};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer};
use object_store::client::{HttpConnector, HttpRequestBody, ReqwestConnector};
use object_store::prefix::PrefixStore;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};

use super::error::StoreError;

const DEFAULT_REGION: &str = "us-east-1";
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a bucket is, and how to reach it.
///
/// Empty text means unset, as in Fission's chart. The standard `AWS_*` variables are read as well.
#[derive(Clone, Default)]
pub struct S3Settings {
    /// The URL of the service. Without a scheme it is plain HTTP, as in Fission, unless the host is Amazon's.
    pub endpoint: String,
    /// The bucket's name.
    pub bucket: String,
    /// What all of the store's keys begin with.
    pub sub_dir: String,
    /// The bucket's region. Default: us-east-1.
    pub region: String,
    /// The id of a static key.
    pub access_key_id: String,
    /// That key's secret.
    pub secret_access_key: String,
    /// Whether the node's metadata service may be asked for credentials when there are no others.
    pub instance_role: bool,
    /// Authorities to trust besides the system's, in PEM.
    pub ca_file: Option<PathBuf>,
}

pub(crate) struct Bucket {
    pub name: String,
    pub sub_dir: String,
    endpoint: String,
    region: String,
    options: ClientOptions,
    client: AmazonS3,
}

impl Bucket {
    pub(super) fn new(settings: S3Settings) -> Result<Self, StoreError> {
        if settings.bucket.is_empty() {
            return Err(StoreError::Settings("S3 needs STORAGE_S3_BUCKET_NAME (persistence.s3.bucketName)".into()));
        }
        let mut builder = AmazonS3Builder::from_env();
        for (key, value) in [
            (AmazonS3ConfigKey::Region, &settings.region),
            (AmazonS3ConfigKey::AccessKeyId, &settings.access_key_id),
            (AmazonS3ConfigKey::SecretAccessKey, &settings.secret_access_key),
            (AmazonS3ConfigKey::S3Endpoint, &settings.endpoint),
        ] {
            if !value.is_empty() {
                builder = builder.with_config(key, value);
            }
        }
        if !has_credentials(&builder) && !settings.instance_role {
            return Err(StoreError::Settings(
                "S3 needs credentials: keys (persistence.s3.accessKeyId and secretAccessKey, or existingSecret), a web \
                 identity (a role in storagesvc.serviceAccountAnnotations) or the node's role \
                 (persistence.s3.instanceRole)"
                    .into(),
            ));
        }
        let setting = |key| builder.get_config_value(&key);
        let region = setting(AmazonS3ConfigKey::Region).unwrap_or_else(|| DEFAULT_REGION.into());
        let endpoint = setting(AmazonS3ConfigKey::S3Endpoint).or_else(|| setting(AmazonS3ConfigKey::Endpoint));
        let endpoint = endpoint_url(endpoint.as_deref(), &region)?;
        let options = client_options(&settings)?.with_allow_http(endpoint.starts_with("http://"));
        let client = builder
            .with_config(AmazonS3ConfigKey::S3Endpoint, &endpoint)
            .with_bucket_name(&settings.bucket)
            .with_client_options(options.clone())
            .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() })
            // Not every S3-compatible store has the call that deletes many objects.
            .with_disable_bulk_delete(true)
            .build()?;
        let sub_dir = settings.sub_dir.trim_matches('/').to_owned();
        Ok(Self { name: settings.bucket, sub_dir, endpoint, region, options, client })
    }

    pub(super) fn objects(&self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(self.client.clone(), self.sub_dir.as_str()))
    }

    /// Makes the bucket. object_store has no call for this, but lends its signer.
    pub(super) async fn create(&self) -> Result<(), StoreError> {
        let failed = |cause: String| {
            StoreError::Backend(format!("the bucket {} does not exist, and cannot be made: {cause}", self.name))
        };
        let body = match self.region.as_str() {
            DEFAULT_REGION => HttpRequestBody::empty(),
            region => {
                let constraint = format!("<LocationConstraint>{region}</LocationConstraint>");
                format!("<CreateBucketConfiguration>{constraint}</CreateBucketConfiguration>").into()
            }
        };
        let request = Request::put(format!("{}/{}", self.endpoint, self.name));
        let request = request.header("content-length", body.content_length()).body(body);
        let mut request = request.map_err(|error| failed(error.to_string()))?;
        let credential = self.client.credentials().get_credential().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region).try_authorize(&mut request, None)?;
        let http = ReqwestConnector::default().connect(&self.options)?;
        match http.execute(request).await.map_err(|error| failed(error.to_string()))?.status() {
            // A conflict is another replica's success.
            status if status.is_success() || status == StatusCode::CONFLICT => Ok(()),
            status => Err(failed(status.to_string())),
        }
    }
}

/// Whether object_store will find credentials before it falls back on the node's metadata service.
fn has_credentials(builder: &AmazonS3Builder) -> bool {
    use AmazonS3ConfigKey as Key;
    let has = |key| builder.get_config_value(&key).is_some();
    has(Key::AccessKeyId)
        || has(Key::SecretAccessKey)
        || has(Key::WebIdentityTokenFile) && has(Key::RoleArn)
        || has(Key::ContainerCredentialsRelativeUri)
        || has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile)
}

fn endpoint_url(endpoint: Option<&str>, region: &str) -> Result<String, StoreError> {
    let url = match endpoint.map(|endpoint| endpoint.trim_end_matches('/')) {
        None => format!("https://s3.{region}.amazonaws.com"),
        Some(url) if url.contains("://") => url.to_owned(),
        Some(host) if host.ends_with(".amazonaws.com") => format!("https://{host}"),
        Some(host) => format!("http://{host}"),
    };
    match url.parse::<axum::http::Uri>() {
        Ok(parsed) if matches!(parsed.scheme_str(), Some("http" | "https")) => Ok(url),
        _ => Err(StoreError::Settings("STORAGE_S3_ENDPOINT (persistence.s3.endPoint) is not an HTTP URL".into())),
    }
}

fn client_options(settings: &S3Settings) -> Result<ClientOptions, StoreError> {
    // A download takes as long as its reader does, so only silence is limited.
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(STALL_TIMEOUT);
    let Some(path) = &settings.ca_file else { return Ok(options) };
    let pem = std::fs::read(path).map_err(StoreError::io(format!("read {}", path.display())))?;
    let authorities = Certificate::from_pem_bundle(&pem)?;
    if authorities.is_empty() {
        return Err(StoreError::Settings(format!("{} holds no PEM certificate", path.display())));
    }
    Ok(authorities.into_iter().fold(options, ClientOptions::with_root_certificate))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_keeps_its_scheme_or_gets_the_usual_one() {
        let url = |endpoint| endpoint_url(endpoint, "eu-west-1").ok();
        assert_eq!(url(None).unwrap(), "https://s3.eu-west-1.amazonaws.com");
        assert_eq!(url(Some("minio.minio:9000")).unwrap(), "http://minio.minio:9000");
        assert_eq!(url(Some("https://minio.example.com/")).unwrap(), "https://minio.example.com");
        assert_eq!(url(Some("s3.us-east-2.amazonaws.com")).unwrap(), "https://s3.us-east-2.amazonaws.com");
        assert_eq!(url(Some("ftp://minio")), None);
        assert_eq!(url(Some("mi nio")), None);
    }

    #[test]
    fn half_a_web_identity_is_no_credential() {
        let role = AmazonS3Builder::new().with_config(AmazonS3ConfigKey::RoleArn, "arn");
        assert!(!has_credentials(&role));
        assert!(has_credentials(&role.with_config(AmazonS3ConfigKey::WebIdentityTokenFile, "token")));
    }
}
