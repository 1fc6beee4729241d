//! Compresses pages.

use axum::http::HeaderMap;
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, VARY};
use axum::response::{IntoResponse, Response};
use libdeflater::{CompressionError, CompressionLvl, Compressor};

use crate::web::Problem;

/// Keeps its tables from one page to the next, because making them costs as much as using them.
pub struct Gzip(Compressor);

impl Default for Gzip {
    fn default() -> Self {
        // Level 0, which the library calls the fastest, only stores.
        Self(Compressor::new(CompressionLvl::new(1).unwrap_or_default()))
    }
}

impl Gzip {
    /// Answers with the page, and compresses it if the request allows that.
    pub fn respond(&mut self, request: &HeaderMap, page: String) -> Result<Response, Problem> {
        let vary = [(VARY, "Accept-Encoding")];
        if !accepts_gzip(request) {
            return Ok((vary, page).into_response());
        }
        let packed = self.compress(page.as_bytes()).map_err(Problem::internal)?;
        Ok((vary, [(CONTENT_ENCODING, "gzip")], packed).into_response())
    }

    fn compress(&mut self, text: &[u8]) -> Result<Vec<u8>, CompressionError> {
        let mut packed = vec![0; self.0.gzip_compress_bound(text.len())];
        let length = self.0.gzip_compress(text, &mut packed)?;
        packed.truncate(length);
        Ok(packed)
    }
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let values = headers.get_all(ACCEPT_ENCODING).iter();
    let mut codings = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    codings.any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.split_once('=').map(|(_, q)| q.trim().parse());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(Ok(0.0))
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn one_page_after_another_unpacks_to_itself() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let noise: Vec<u8> = (0..200_000).map(|_| random.random()).collect();
        let mut gzip = Gzip::default();
        for page in [&b"gpu_up 1\n".repeat(5000), &noise, &Vec::new()] {
            let (packed, mut unpacked) = (gzip.compress(page).unwrap(), vec![0; 1 << 20]);
            let length = libdeflater::Decompressor::new().gzip_decompress(&packed, &mut unpacked);
            assert_eq!(&unpacked[..length.unwrap()], page);
        }
    }

    #[test]
    fn gzip_is_used_only_when_the_client_takes_it() {
        let cases = [
            ("gzip", true),
            ("br, GZIP;q=0.5", true),
            ("gzip; q=0", false),
            ("identity", false),
        ];
        for (value, taken) in cases {
            let headers = HeaderMap::from_iter([(ACCEPT_ENCODING, value.parse().unwrap())]);
            assert_eq!(accepts_gzip(&headers), taken, "{value}");
        }
    }
}
