//! What every store promises. A case is a function that is given a new, empty store.

/// Runs each case on every store. The model is the one that the simulation uses.
macro_rules! on_stores {
    ($($case:ident),+ $(,)?) => {
        $(mod $case {
            #[tokio::test]
            async fn local() {
                let folder = tempfile::tempdir().unwrap();
                super::$case(crate::store::local::open(folder.path())).await;
            }

            #[tokio::test]
            async fn model() {
                super::$case(std::sync::Arc::new(crate::support::ModelStore::default())).await;
            }

            #[cfg(feature = "postgres")]
            #[tokio::test]
            #[ignore = "needs brokers: use tests/run"]
            async fn postgres() {
                super::$case(crate::store::postgres::Schema::new().open()).await;
            }
        })+
    };
}

mod appends;
mod claims;
mod content;
mod edits;
mod leases;
mod operator;
pub mod race;
mod seen;
