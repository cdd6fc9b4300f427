//! Stands in for `#[async_trait]` on the types that hold a broker's client, to save build time.
//!
//! That attribute proves a future `Send` under its method's lifetime bounds, where the compiler
//! does not use its cache. It then walks all the client's types again for each signature, which
//! for lapin takes seconds. Here the proof is made in a function that has no such bounds.

/// Writes the named methods of a trait. Each boxes the type's own `async fn` of
/// the same name, so a call costs the one allocation that it would anyway.
///
/// The signatures are the traits', with a lifetime for each reference as `#[async_trait]`
/// gives them. The types in them are those that the caller has imported.
macro_rules! box_methods {
    ($trait:ident for $type:ty: $($name:ident),+ $(,)?) => {
        $(box_methods!($trait::$name $type);)+
    };

    (Feed::subscribe $type:ty) => { box_methods!(fn $type, subscribe['a](request: &'a Subscribe) -> Option<Subscription>); };
    (Feed::join $type:ty) => { box_methods!(fn $type, join['a](request: &'a Subscribe) -> Arc<dyn Member>); };
    (Feed::depth $type:ty) => { box_methods!(fn $type, depth['a](durable: &'a Durable) -> Depth); };
    (Feed::marker $type:ty) => { box_methods!(fn $type, marker[]() -> Option<Marker>); };
    (Feed::set_marker $type:ty) => { box_methods!(fn $type, set_marker['a](marker: Option<&'a Marker>) -> ()); };
    (Feed::publisher $type:ty) => { box_methods!(fn $type, publisher[]() -> Box<dyn Publisher>); };
    (Feed::audit $type:ty) => { box_methods!(fn $type, audit['a, 'b](durable: &'a Durable, marker: Option<&'b Marker>) -> Option<Shortfall>); };
    (Feed::trim $type:ty) => { box_methods!(fn $type, trim[]() -> ()); };
    (Feed::check $type:ty) => { box_methods!(fn $type, check[]() -> ()); };
    (Feed::check_use $type:ty) => { box_methods!(fn $type, check_use['a](durables: &'a [Durable], is_published_to: bool) -> ()); };
    (Feed::peek $type:ty) => { box_methods!(fn $type, peek['a, 'b](durable: Option<&'a Durable>, visit: &'b mut (dyn FnMut(Unit) -> bool + Send)) -> ()); };
    (Feed::span $type:ty) => { box_methods!(fn $type, span[]() -> Option<RangeInclusive<u64>>); };
    (Feed::seek $type:ty) => { box_methods!(fn $type, seek['a](durable: &'a Durable, to: Start) -> ()); };
    (Feed::forget $type:ty) => { box_methods!(fn $type, forget['a](durable: &'a Durable) -> ()); };
    (Feed::purge $type:ty) => { box_methods!(fn $type, purge['a](durables: &'a [Durable]) -> Option<u64>); };
    (Feed::close $type:ty) => { box_methods!(@ [] $type, close[]() -> ()); };
    (Member::roster $type:ty) => { box_methods!(fn $type, roster[]() -> Roster); };
    (Member::take $type:ty) => { box_methods!(fn $type, take['a](partition: u32, request: &'a Subscribe) -> Option<Subscription>); };
    (Member::leave $type:ty) => { box_methods!(fn $type, leave[]() -> ()); };
    (Publisher::publish $type:ty) => { box_methods!(fn $type, publish['a](units: &'a [Unit]) -> Failures); };
    (Reader::receive $type:ty) => { box_methods!(mut $type, receive[](credit: Credit) -> Received); };
    (Reader::try_receive $type:ty) => { box_methods!(mut $type, try_receive[](credit: Credit) -> Received); };
    (Reader::stop $type:ty) => { box_methods!(mut $type, stop[]() -> Received); };
    (Settler::settle $type:ty) => { box_methods!(fn $type, settle['a, 'b](how: &'a Settlement, receipts: &'b [Receipt]) -> Failures); };
    (Settler::terminate $type:ty) => { box_methods!(fn $type, terminate['a, 'b](receipts: &'a [Receipt], reasons: &'b [String]) -> Failures); };
    (Settler::renew $type:ty) => { box_methods!(fn $type, renew['a](receipts: &'a [Receipt]) -> Failures); };
    (Settler::close $type:ty) => { box_methods!(fn $type, close[]() -> ()); };

    // A method that can fail, on `&self` and on `&mut self`.
    (fn $type:ty, $name:ident $lifetimes:tt $arguments:tt -> $ok:ty) => {
        box_methods!(@ [] $type, $name $lifetimes $arguments -> std::result::Result<$ok, FeedError>);
    };
    (mut $type:ty, $name:ident $lifetimes:tt $arguments:tt -> $ok:ty) => {
        box_methods!(@ [mut] $type, $name $lifetimes $arguments -> std::result::Result<$ok, FeedError>);
    };

    (@ [$($mut:tt)?] $type:ty, $name:ident[$($life:lifetime),*]($($argument:ident: $of:ty),*) -> $output:ty) => {
        fn $name<'this: 'call, $($life: 'call,)* 'call>(
            &'this $($mut)? self,
            $($argument: $of),*
        ) -> futures_util::future::BoxFuture<'call, $output> {
            #[allow(clippy::needless_lifetimes, reason = "the arguments' types name them")]
            fn proven<$($life),*>(
                this: &$($mut)? $type,
                $($argument: $of),*
            ) -> impl Future<Output = $output> + Send {
                <$type>::$name(this, $($argument),*)
            }
            Box::pin(proven(self, $($argument),*))
        }
    };
}

pub(super) use box_methods;
